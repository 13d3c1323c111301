"""Functions for `run_in_subprocess`, in a module that imports quickly."""

import os


def get_environment():
    return dict(os.environ)
