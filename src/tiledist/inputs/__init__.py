"""Conversion of user inputs to validated rows, and of results to the array type and device of the inputs."""
