"""What `calmix compare` adds to the sum of its runs' own times, start-up and its page included."""

import tempfile

from common import calmix, data_folder, table

TABLES = {"phoneme": "class", "pima": "class"}


def measure(name: str) -> list[str]:
    with tempfile.TemporaryDirectory() as out:
        data = data_folder() / f"classification/{name}.csv"
        whole = calmix("compare", data, "--target", TABLES[name], "--out", out)
    runs = sum(run["seconds"] for method in whole.result["methods"].values() for run in method["runs"])
    return [name, f"{whole.seconds:.1f}", f"{runs:.1f}", f"{whole.seconds / runs - 1:.1%}"]


if __name__ == "__main__":
    table(["Nine runs on", "The command, seconds", "Its runs", "Added"], map(measure, TABLES))
