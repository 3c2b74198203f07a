"""The filters that decide which of one peer's backends a Service gets."""
