from calmix.cli import app

app(prog_name="calmix")
