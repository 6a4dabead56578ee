"""This package holds what users state and get back: problems, plans and errors. It loads no engine."""
