"""Predicts how TFLite Micro lays out its arena."""
