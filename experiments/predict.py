"""Predicts for each row of a file, or for one text, with a trained model.

python -m experiments.predict --model=RUN_DIR --input=FILE --output=FILE [--report]
python -m experiments.predict --model=RUN_DIR --text="What a day!" [--sentiment=positive]
"""

import json

from absl import flags

import tf_sentiment
from experiments import command
from tf_sentiment.core.errors import UserError
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.settings import SpanSettings

FLAGS = flags.FlagValues()
flags.DEFINE_string("model", "", "A run directory.", flag_values=FLAGS)
flags.DEFINE_string("input", "", "The file of texts.", flag_values=FLAGS)
flags.DEFINE_string("output", "", "CSV, TSV, JSON(L), Parquet or XLSX.", flag_values=FLAGS)
flags.DEFINE_string("text", None, "One text; prints its prediction as JSON.", flag_values=FLAGS)
flags.DEFINE_string("sentiment", None, "The sentiment of --text, for spans.", flag_values=FLAGS)
flags.DEFINE_enum(
    "format", "table", ["table", "submission"], "submission is Kaggle's layout.", flag_values=FLAGS
)
flags.DEFINE_bool("evidence", False, "Add the spans with the most attention.", flag_values=FLAGS)
flags.DEFINE_string(
    "report", None, "An HTML summary. Without a value: beside --output.", flag_values=FLAGS
)
flags.DEFINE_string("group_by", "", "Splits the report by this column.", flag_values=FLAGS)
flags.DEFINE_string("complaint_label", "", "The report ranks aspects by it.", flag_values=FLAGS)
flags.DEFINE_string(
    "error_rates",
    "",
    "An --output_dir of `evaluate`, whose errors correct the report's counts. Default: the run's.",
    flag_values=FLAGS,
)
command.define_settings(
    FLAGS, SpanSettings, ("text_column", "sentiment_column", "encoding", "column_names")
)


def main(arguments: list[str]) -> None:
    # absl has no flags with an optional value, so a bare `--report` becomes `--report=`.
    pairs = zip(arguments, [*arguments[1:], "--"], strict=False)
    arguments = [f"{x}=" if x == "--report" and y.startswith("--") else x for x, y in pairs]
    command.parse_flags(FLAGS, __doc__, arguments, "model")
    provided = (FLAGS.text is not None, bool(FLAGS.input), bool(FLAGS.output))
    if provided not in ((True, False, False), (False, True, True)):
        raise UserError("Pass either --input=FILE and --output=FILE, or --text=TEXT.")
    if FLAGS.input and FLAGS.sentiment:
        raise UserError("--sentiment needs --text. A file needs a sentiment column.")
    if FLAGS.evidence and FLAGS.format == "submission":
        raise UserError("A submission has no column for --evidence. Omit one of the flags.")
    report_options = FLAGS.group_by, FLAGS.complaint_label, FLAGS.error_rates
    has_report = FLAGS.report is not None or any(report_options)
    report_path = StoragePath(FLAGS.report or f"{FLAGS.output.rpartition('.')[0]}.html")
    if has_report and (not FLAGS.input or report_path.suffix not in (".html", ".htm")):
        raise UserError("--report needs --input, and a name that ends in .html or none at all.")
    command.start_tensorflow()
    predictor = tf_sentiment.load(FLAGS.model)
    if FLAGS.text is not None:
        (prediction,) = predictor.predict(FLAGS.text, FLAGS.sentiment, evidence=FLAGS.evidence)
        print(json.dumps(prediction, ensure_ascii=False))
        return

    from tf_sentiment.workflows.predict import create_report, predict_file

    row_count = predict_file(
        predictor,
        FLAGS.input,
        StoragePath(FLAGS.output),
        encoding=FLAGS.encoding,
        column_names=FLAGS.column_names,
        columns=FLAGS.flag_values_dict(),
        submission=FLAGS.format == "submission",
        evidence=FLAGS.evidence,
        report=(report_path, create_report(predictor, *report_options)) if has_report else None,
    )
    print(f"Wrote {row_count:,} rows to {FLAGS.output}")
    if has_report:
        print(f"Report: {report_path}")


if __name__ == "__main__":
    command.run(main)
