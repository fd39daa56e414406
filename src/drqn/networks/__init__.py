"""Networks and their components: preprocessor, encoder, core and head."""
