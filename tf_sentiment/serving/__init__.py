"""The raw-text SavedModel, and the predictor that runs it."""
