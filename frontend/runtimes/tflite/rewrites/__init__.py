"""Changes a model so that it computes the same in less memory."""
