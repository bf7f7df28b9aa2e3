"""Turns `build/release` into the archive and the wheel. It runs in the project's environment."""
