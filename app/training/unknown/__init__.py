"""What follows from a trained model's embeddings: the label `unknown`, and doubtful labels."""
