"""`python -m trimtab`."""

from .cli import app

app(prog_name="trimtab")
