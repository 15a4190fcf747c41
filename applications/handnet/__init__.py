"""The recipe that trains the bundled HandNet weights on synthetic landmarks."""
