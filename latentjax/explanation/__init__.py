"""Why a model gave its answer: by input, and by place in a scan."""
