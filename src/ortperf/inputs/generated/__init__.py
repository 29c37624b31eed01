"""Works out sizes and values that a model runs on, from its graph and its configuration."""
