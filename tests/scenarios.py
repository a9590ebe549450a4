"""Models whose faults are known, for simulating the verdict. Tests and benchmarks share them.

Each scenario takes a generator, the number of rows, and how large a fault to have. At 0 the model
is calibrated. It returns the arguments of `calmix.audit`.
"""

import numpy as np
from scipy.special import expit, logit, ndtr
from support import softmax

from calmix._api.options import AuditOptions
from calmix._audit.audit import judge_predictions
from calmix._audit.findings import Status
from calmix._audit.settings import AuditSettings
from calmix._io.predictions.read import read_arrays


def read(*arrays, **arguments):
    """Return the predictions that `calmix.audit` reads from these arguments."""
    predictions, _ = read_arrays(AuditOptions(*arrays, **arguments))
    return predictions


def judge(*arrays, tolerances=None, **arguments):
    """Return the typed verdict of `calmix.audit`, without the time that its metrics take."""
    return judge_predictions(read(*arrays, **arguments), AuditSettings(tolerances=tolerances))


def exact_events(risk):
    """Return outcomes that match the risks to within one event in every range."""
    order = np.argsort(risk)
    events = np.empty(len(risk), int)
    events[order] = np.diff(np.rint(np.cumsum(risk[order])), prepend=0)
    return events


def risks(rng, rows, rate):
    """Skewed, as real ones are."""
    return expit(rng.normal(logit(rate) - 0.45, 1, rows))


def shifted(risk, factor):
    return expit(logit(risk) + np.log(factor))


def labels(rng, logits):
    return (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


def rare_event(rng, rows, fault, rate=0.01):
    risk = risks(rng, rows, rate)
    return {"y": rng.random(rows) < risk, "probs": shifted(risk, 1 + fault)}


def very_rare_event(rng, rows, fault):
    return rare_event(rng, rows, 2 * fault, 0.001)


def too_extreme(rng, rows, fault):
    odds = rng.normal(0, 1.2, rows)
    return {
        "y": rng.random(rows) < expit(odds - 1.5),
        "logits": odds * (1 + fault / 2) - 1.5 - fault / 5,
    }


def overfitted(rng, rows, fault):
    """The slope is 0.7, and the mean risk is about right."""
    log_odds = rng.normal(-1.6, 1.5, rows)
    truth = expit(log_odds * (1 - 0.3 * fault) - 0.29 * fault)
    return {"y": rng.random(rows) < truth, "probs": expit(log_odds)}


def overfitted_by_design(rng, rows, fault):
    """The same, with weights and censoring. A cluster shares its risk and most of its noise."""
    cluster = rng.integers(rows // 3, size=rows)
    log_odds = rng.normal(-1.6, 1.5, rows // 3)[cluster]
    truth = expit(log_odds * (1 - 0.3 * fault) - 0.29 * fault)
    noise = 0.8 * rng.normal(size=rows // 3)[cluster] + 0.6 * rng.normal(size=rows)
    time = np.log(ndtr(noise)) / np.log1p(-truth)
    end = 4 * rng.random(rows)
    return {
        "y": time <= end,
        "follow_up": np.minimum(time, end),
        "horizon": 1,
        "probs": expit(log_odds),
        "clusters": cluster,
        "sample_weight": rng.lognormal(0, 0.5, rows),
    }


def overconfident(rng, rows, fault, classes=10):
    logits = rng.normal(0, 3, (rows, classes))
    return {"y": labels(rng, logits), "logits": logits * (1 + fault / 5)}


def hundred_classes(rng, rows, fault):
    return overconfident(rng, rows, fault, 100)


def rare_class(rng, rows, fault):
    logits = rng.normal(0, 1.5, (rows, 20))
    logits[:, 0] -= 2
    y = labels(rng, logits)
    logits[:, 0] += np.log1p(1.5 * fault)
    return {"y": y, "logits": logits}


def top_labels(rng, rows, fault):
    given = overconfident(rng, rows, fault)
    probs = softmax(given["logits"])
    return {"y": given["y"], "prediction": probs.argmax(axis=1), "confidence": probs.max(axis=1)}


def stated_confidence(rng, rows, fault):
    confidence = rng.choice([0.6, 0.8, 0.9, 0.95, 0.99], rows)
    return {"correct": rng.random(rows) < confidence - 0.05 * fault, "confidence": confidence}


def columns(rng, rows):
    return {
        "sex": rng.integers(2, size=rows),
        "site": rng.integers(10, size=rows),
        "age": rng.geometric(0.3, rows).clip(max=20),
    }


def one_group(rng, rows, fault):
    risk = risks(rng, rows, 0.2)
    groups = columns(rng, rows)
    truth = shifted(risk, 1 + fault * (groups["site"] == 0))
    return {"y": rng.random(rows) < truth, "probs": risk, "groups": groups}


def classes_and_groups(rng, rows, fault):
    given = overconfident(rng, rows, 0)
    groups = columns(rng, rows)
    given["logits"][groups["site"] == 0] *= 1 + fault
    return given | {"groups": groups}


def case_control(rng, rows, fault):
    given = rare_event(rng, 10 * rows, fault)
    kept = given["y"] | (rng.random(10 * rows) < 0.09)
    return {name: one[kept] for name, one in given.items()} | {
        "sample_weight": np.where(given["y"], 0.09, 1)[kept]
    }


def weighted_clusters(rng, rows, fault):
    cluster = rng.integers(rows // 10, size=rows)
    risk = risks(rng, rows, 0.05)
    noise = 0.6 * rng.normal(size=rows // 10)[cluster] + 0.8 * rng.normal(size=rows)
    design = {
        "clusters": cluster,
        "sample_weight": rng.lognormal(0, 0.7, rows),
        "groups": cluster % 4,
    }
    return {"y": ndtr(noise) < risk, "probs": shifted(risk, 1 + fault)} | design


def safest_tenth(rng, rows, fault):
    risk = risks(rng, rows, 0.2)
    return {
        "y": rng.random(rows) < risk,
        "probs": risk / np.where(risk < np.quantile(risk, 0.1), 1 + 2 * fault, 1),
    }


def a_ninth(rng, rows, count=6):
    """Return features, and a mask of the first's top third within the second's bottom third."""
    x = rng.normal(size=(count, rows))
    return {f"x{at}": one for at, one in enumerate(x)}, (x[0] > 0.43) & (x[1] < -0.43)


def one_segment(rng, rows, fault, count=6):
    features, inside = a_ninth(rng, rows, count)
    risk = risks(rng, rows, 0.25)
    return {
        "y": rng.random(rows) < risk + 0.09 * fault * inside,
        "probs": risk,
        "features": features,
    }


def segment_in_clusters(rng, rows, fault):
    """Half the features are the cluster's. Where the first is low, its rows are nearly copies."""
    own, _ = a_ninth(rng, rows, 2)
    shared, inside = a_ninth(rng, rows // 5, 2)
    cluster = rng.integers(rows // 5, size=rows)
    risk = risks(rng, rows, 0.25)
    alike = np.where(shared["x0"] < -0.43, 0.99, 0.3)[cluster]
    noise = alike * rng.normal(size=rows // 5)[cluster] + np.sqrt(1 - alike**2) * rng.normal(
        size=rows
    )
    features = own | {f"shared {name}": one[cluster] for name, one in shared.items()}
    design = {
        "clusters": cluster,
        "sample_weight": rng.lognormal(0, 0.5, rows),
        "features": features,
    }
    return {"y": ndtr(noise) < risk + 0.15 * fault * inside[cluster], "probs": risk} | design


def classes_and_segment(rng, rows, fault):
    given = overconfident(rng, rows, 0)
    features, inside = a_ninth(rng, rows, 2)
    given["logits"][inside] *= 1 + fault
    return given | {
        "features": features | {"site": rng.geometric(0.3, rows)},
        "groups": rng.integers(2, size=rows),
    }


def amounts_and_segment(rng, rows, fault):
    given = amounts(rng, rows, 0)
    features, inside = a_ninth(rng, rows, 3)
    return given | {
        "y": given["y"] + 0.4 * fault * inside * given["std"],
        "groups": None,
        "features": features,
    }


def amounts(rng, rows, fault, bias=0.0, spread=0.0):
    mean = rng.normal(0, 2, rows)
    std = rng.lognormal(0, 0.4, rows)
    y = mean + std * (fault * bias + rng.normal(size=rows) * (1 + fault * spread * (mean > 1.68)))
    return {"y": y, "mean": mean, "std": std, "groups": columns(rng, rows)}


def followed(rng, truth, longest=1.2, shape=1.0):
    """Draw Weibull times with these risks by a horizon of 1, and follow-up up to `longest`."""
    time = (rng.exponential(size=len(truth)) / -np.log1p(-truth)) ** (1 / shape)
    end = longest * rng.random(len(truth))
    return {"y": time <= end, "follow_up": np.minimum(time, end), "horizon": 1}


def censored(rng, rows, fault, rate=0.3, longest=1.7):
    risk = risks(rng, rows, rate)
    return followed(rng, risk, longest, rng.choice([0.5, 1, 3])) | {
        "probs": shifted(risk, 1 + fault)
    }


def censored_unevenly(rng, rows, fault):
    """One site and a high x0 leave sooner, at more risk. The newest cannot reach the horizon."""
    features, inside = a_ninth(rng, rows, 3)
    site = rng.integers(3, size=rows)
    risk = shifted(risks(rng, rows, 0.2), 1 + 2 * (site == 0) + (features["x0"] > 0))
    features["entry"] = rng.random(rows)
    given = followed(
        rng,
        (risk + 0.2 * fault * inside).clip(max=0.99),
        8 / (1 + 3 * (site == 0) + (features["x0"] > 0)),
    )
    end = 4 * (1 - features["entry"])
    given |= {
        "y": given["y"] & (given["follow_up"] <= end),
        "follow_up": np.minimum(given["follow_up"], end),
    }
    return given | {"probs": risk, "groups": {"site": site}, "features": features}


def competing(rng, rows, fault, rate=0.2, death=0.5, cluster_size=1):
    """Label 1 is the event, and 2 a death that rules it out. Times are whole months, so they tie.

    `death` is the typical risk of dying by month 12 without the event, and it rises with the
    event's risk. The rows of a cluster often share their luck, and then have unequal weights.
    """
    risk = risks(rng, rows, rate)
    cluster = np.arange(rows) // cluster_size
    luck = np.where(rng.random(rows) < 0.7, rng.random(rows)[cluster], rng.random(rows))
    has_event = luck < risk
    dies = ~has_event & (rng.random(rows) < shifted(death, risk / np.median(risk)))
    cause = np.where(has_event, 1, np.where(dies, 2, rng.integers(1, 3, rows)))
    time = np.where(has_event | dies, rng.integers(1, 13, rows), rng.integers(13, 40, rows))
    end = rng.integers(1, 19, rows)
    given = {
        "y": np.where(time <= end, cause, 0),
        "probs": shifted(risk, 1 + fault),
        "follow_up": np.minimum(time, end),
        "horizon": 12,
        "competing": 2,
    }
    if cluster_size > 1:
        given |= {"clusters": cluster, "sample_weight": rng.lognormal(0, 0.5, rows)}
    return given


def competing_in_groups(rng, rows, fault):
    """Nearly everybody dies or has the event by the horizon, so a small group has no survivor."""
    return competing(rng, rows, fault, death=0.97) | {
        "groups": {"site": rng.integers(5, size=rows)}
    }


SCENARIOS = {
    "1% events; odds twice too high": rare_event,
    "0.1% events; odds three times too high": very_rare_event,
    "20% events; slope of 0.67": too_extreme,
    "25% events; slope of 0.7, and the right mean risk": overfitted,
    "The same, with weights, clusters and censoring": overfitted_by_design,
    "10 classes; temperature 1.2": overconfident,
    "100 classes; temperature 1.2": hundred_classes,
    "20 classes; a rare one's odds 2.5 times too high": rare_class,
    "Top labels alone; temperature 1.2": top_labels,
    "Stated confidence; 5 points too high": stated_confidence,
    "Three group columns; one site's odds half too low": one_group,
    "10 classes, those columns; one site at temperature 2": classes_and_groups,
    "Case-control weights; odds twice too high": case_control,
    "Weights, clusters and groups; odds twice too high": weighted_clusters,
    "Regression with groups; a bias of 0.3 stds": lambda *given: amounts(*given, bias=0.3),
    "The same; errors 1.4 times the std in the top fifth": lambda *given: amounts(
        *given, spread=0.4
    ),
    "20% events; the safest tenth's risks a third of the truth": safest_tenth,
    "Six features; a gap of 9 points in a ninth of the rows": one_segment,
    "Features, weights and uneven clusters; 15 points in a ninth": segment_in_clusters,
    "10 classes, features and groups; a ninth at temperature 2": classes_and_segment,
    "Regression with features; a bias of 0.4 stds in a ninth": amounts_and_segment,
    "Half the rows censored; odds twice too high": censored,
    "Censored by group, feature and entry date; 20 points in a ninth": censored_unevenly,
}


def simulate(name, rows, fault, trials, seed=0):
    """Return the fractions of samples in which an error is found, and in which the model passes."""
    rng = np.random.default_rng([seed, rows])
    verdicts = [judge(**SCENARIOS[name](rng, rows, fault)) for _ in range(trials)]
    accused = [verdict.status.has_error for verdict in verdicts]
    cleared = [verdict.status is Status.CALIBRATED or verdict.is_negligible for verdict in verdicts]
    return np.mean(accused), np.mean(cleared)


def settled(name, rows, trials, seed=0, fraction=1):
    """Return the rows that an inconclusive audit asks for, and how often that many settle it."""
    rng = np.random.default_rng([seed, rows])
    first = [judge(**SCENARIOS[name](rng, rows, 0)) for _ in range(trials)]
    inconclusive = [verdict for verdict in first if verdict.status is Status.INCONCLUSIVE]
    needed = [verdict.rows_needed for verdict in inconclusive if verdict.rows_needed]
    second = [judge(**SCENARIOS[name](rng, int(size * fraction), 0)) for size in needed]
    is_settled = [verdict.status is not Status.INCONCLUSIVE for verdict in second]
    return np.median(needed), np.mean(is_settled)
