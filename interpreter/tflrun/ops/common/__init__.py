"""What several families share. No operator is defined here."""
