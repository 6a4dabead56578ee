"""What users state and get back: the problem, the plan and the errors. It loads no engine."""
