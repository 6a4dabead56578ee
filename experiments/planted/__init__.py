"""Seeded problems with a planted plan, a family for each rule."""
