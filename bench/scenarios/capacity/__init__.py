"""The sizing formulas: their terms, their fit, and the measurements behind them."""
