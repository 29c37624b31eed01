"""Charts as Vega-Lite specifications. They need the [report] extra, so import them only to draw."""
