"""What context labels gain, on Omniglot's alphabets and on real photos."""
