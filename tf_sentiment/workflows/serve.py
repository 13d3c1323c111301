"""Serves run directories over HTTP: the REST API, and the demo page at `/`."""

from collections.abc import Callable, Mapping, Sequence

import tf_sentiment
from tf_sentiment.core.errors import UserError
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.serving.http import server
from tf_sentiment.serving.http.settings import ServerSettings


def assign_model_names(directories: Sequence[str], number_duplicates: bool) -> dict[str, str]:
    """Returns `directories` by name. With `number_duplicates`, a second `run` is `run_2`."""
    directories_by_name: dict[str, str] = {}
    for directory in directories:
        name = base_name = StoragePath(directory).absolute().name
        if name in directories_by_name and not number_duplicates:
            raise UserError(
                f"--model={directories_by_name[name]} and --model={directory} would both be served "
                f"as {name!r}. Rename one of the directories."
            )
        number = 1
        while name in directories_by_name:
            name = f"{base_name}_{(number := number + 1)}"
        directories_by_name[name] = directory
    return directories_by_name


def serve_models(
    directories: Mapping[str, str], settings: ServerSettings, on_listening: Callable[[str], None]
) -> None:
    """Serves the `directories`, by name, until SIGTERM or SIGINT. `on_listening` gets the URL."""
    with server.bind_socket(settings) as listener:  # Before the slow import, to fail early.
        tf_sentiment.start_tensorflow()
        from tf_sentiment.serving.http.admission import RequestQueue
        from tf_sentiment.serving.http.application import create_application
        from tf_sentiment.serving.http.served_model import ServedModel
        from tf_sentiment.workflows.demo import create_page_route

        predictors = {name: tf_sentiment.load(x) for name, x in directories.items()}
        models = [ServedModel(name, predictor) for name, predictor in predictors.items()]
        queue = RequestQueue(settings)
        application = create_application(models, queue, create_page_route(models, queue))
        server.run_server(application, listener, settings, on_listening)
