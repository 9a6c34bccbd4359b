"""From texts to answers: the `Predictor`, and the back ends that run a model for it."""
