"""What fits something, from start to end. The commands and the estimators are thin calls of these."""
