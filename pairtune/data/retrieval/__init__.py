"""Search data: a corpus, the first stage that retrieves from it, and the lists that it gives."""
