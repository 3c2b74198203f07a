"""The `top` command: a live view of the fleet. Only `app` and `screen` use Textual."""
