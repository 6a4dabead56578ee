"""Reads and writes the .tflite file."""
