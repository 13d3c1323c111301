"""The general text classifier: one label per text, from any set of labels.

python -m experiments.weibo_polarity --train_file=train.csv --output_dir=RUN_DIR
"""

from experiments import training_command
from tf_sentiment.settings import PolaritySettings

if __name__ == "__main__":
    training_command.run("weibo_polarity", __doc__, PolaritySettings)
