"""What `--preset auto` chooses: the base model, the recipe, the order of the texts and the head."""
