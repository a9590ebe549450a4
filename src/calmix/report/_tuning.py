"""From a study's trials to its findings."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from calmix._errors import plural
from calmix.report._findings import Findings, said
from calmix.report._measures import MEASURES, Json, figure

SCORE = "score"  # validation NLL after rescaling, which tuning minimises


class Tuning(Findings):
    """`about` has the `trials`, of which at least one is complete, and the `spans` of the tuned settings."""

    def __init__(self, about: Json, source: str, facts: Mapping[str, str]) -> None:
        self._source, self._facts, trials = source, facts, about["trials"]
        done = [trial for trial in trials if trial["state"] == "complete"]
        keys = [key for key in done[0]["metrics"] if all(trial["metrics"].get(key) is not None for trial in done)]
        leaders = {key: min(done, key=partial(_badness, key)) for key in keys}
        self._summary = about | {"best": leaders[SCORE], "best_by_metric": leaders}
        self._summary["verdict"] = _verdict(leaders[SCORE], about["unmixed"], trials)

    @property
    def _titles(self) -> dict[str, str]:
        keys = self._summary["best_by_metric"]
        return {key: "NLL after rescaling" if key == SCORE else MEASURES[key].title for key in keys}

    def _render(self) -> str:
        from calmix.plots._landscape import draw_landscape
        from calmix.report._html import filled, svg

        summary, figures = self._summary, {}
        spans = [(name, span["low"], span["high"], span["log"]) for name, span in summary["spans"].items()][:2]
        trials = [trial for trial in summary["trials"] if trial["state"] in ("complete", "pruned")]
        points = np.array([[trial["settings"][name] for name, *_ in spans] for trial in trials])
        for key, title in self._titles.items():
            values = np.array([(trial["metrics"] or {}).get(key) for trial in trials], float)
            best = trials.index(summary["best_by_metric"][key])
            draw = partial(draw_landscape, spans=spans, points=points, values=values, best=best, title=title)
            figures[key] = svg(f"{title} over the settings", draw, *((0.2,) if len(spans) == 1 else (0.13, 0.21)))
        subtitle = f"{plural(len(summary['trials']), 'trial')}, {summary['rows']:,} validation rows"
        shown = {"report": summary, "titles": self._titles, "facts": self._facts, "spelled": spelled}
        return filled("tuning.html", f"Settings tuned on {self._source}", subtitle, figures, **shown)


def spelled(settings: Mapping[str, float]) -> list[str]:
    """As `--set` takes them."""
    return [f"{name}={value:g}" for name, value in settings.items()]


def _badness(key: str, trial: Json) -> float:
    value = trial["metrics"][key]
    return -value if key == "accuracy" else abs(value - 0.9) if key == "coverage" else value


def _verdict(best: Json, unmixed: Json, trials: Sequence[Json]) -> Json:
    own, other = best["metrics"][SCORE], unmixed[SCORE]
    states = [trial["state"] for trial in trials]
    counts = ", ".join(f"{states.count(state)} {state}" for state in dict.fromkeys(states))
    text = (
        f"Their validation NLL after rescaling is {figure(own)}, against {figure(other)} without mixing. The best of "
        f"many tries is partly luck, so expect less of it on new rows. Trials: {counts}."
    )
    advice = "The command below trains with them, and scores the test rows, which tuning never saw."
    if own >= other:
        advice = "They did not beat no mixing, so prefer `--method none` here."
    headline = f"The best settings found are {', '.join(spelled(best['settings']))}."
    return said("better" if own < other else "worse", headline, text, advice)
