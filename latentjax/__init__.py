"""latentjax."""
