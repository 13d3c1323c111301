import dataclasses
import json

import pytest

from tf_sentiment.core.serialization import deserialize, serialize, stored


@dataclasses.dataclass(frozen=True)
class Score:
    step_count: int = stored("steps")
    losses: list[float] = stored("loss", default_factory=list)
    cache: object = None


@dataclasses.dataclass(frozen=True)
class History:
    best: Score = stored("best_score")
    scores: list[Score] = stored("all_scores")


def test_only_stored_fields_are_written_under_their_keys():
    assert serialize(Score(3, [0.5], cache=object())) == {"steps": 3, "loss": [0.5]}


def test_nested_dataclasses_are_serialized():
    assert serialize(History(Score(2), [Score(1, [0.5])])) == {
        "best_score": {"steps": 2, "loss": []},
        "all_scores": [{"steps": 1, "loss": [0.5]}],
    }


def test_json_round_trip_with_unstored_field():
    score = Score(3, [0.5, 0.25], cache="loaded")
    assert deserialize(Score, json.loads(json.dumps(serialize(score))), cache="loaded") == score


def test_absent_key_takes_default_and_unknown_key_is_ignored():
    assert deserialize(Score, {"steps": 3, "losses": [1.0], "cache": 1}) == Score(3)


def test_absent_required_key_raises():
    with pytest.raises(TypeError, match="step_count"):
        deserialize(Score, {"step_count": 3})
