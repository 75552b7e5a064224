"""What the compiled kernels are built from: the compiler set-up and portable vectors."""
