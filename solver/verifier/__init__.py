"""The verifier checks a plan against the problem as stated, with no logic from the engines."""
