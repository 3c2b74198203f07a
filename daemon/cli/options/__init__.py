"""Each command's flags. They import little, so that `--help` is quick."""
