"""Aspect classification: one label per text and aspect, for any set of aspects.

python -m experiments.review_aspects --train_file=train.csv --output_dir=RUN_DIR
"""

from experiments import training_command
from tf_sentiment.settings import AspectSettings

if __name__ == "__main__":
    training_command.run("review_aspects", __doc__, AspectSettings)
