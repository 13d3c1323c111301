import pandas as pd
import pytest

from tf_sentiment import UserError
from tf_sentiment.models import create_model


def test_preprocess_takes_a_column_and_rejects_a_table(tiny_bert):
    model = create_model("weibo_polarity", labels=["a", "b"], encoder=tiny_bert, head="cls")
    columns = {"text": ["so happy", "so sad"]}
    assert len(model.preprocess(pd.DataFrame(columns).text)["token_ids"]) == 2
    for table in (columns, pd.DataFrame(columns)):
        with pytest.raises(UserError, match="Pass one of its columns"):
            model.preprocess(table)
