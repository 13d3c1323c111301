"""Span extraction: selects the words of a text that express its sentiment.

python -m experiments.tweet_span --train_file=train.csv --output_dir=RUN_DIR
"""

from experiments import training_command
from tf_sentiment.settings import SpanSettings

if __name__ == "__main__":
    training_command.run("tweet_span", __doc__, SpanSettings)
