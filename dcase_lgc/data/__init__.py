"""Tables, audio and the splits that they make up."""
