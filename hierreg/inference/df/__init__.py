"""Small-sample degrees of freedom for tests of β."""
