"""Programs for developing Resolvent. They are not part of the distribution."""
