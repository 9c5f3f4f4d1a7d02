"""Warnings of how training goes over its steps: dead, frozen, exploding, vanishing and precision."""
