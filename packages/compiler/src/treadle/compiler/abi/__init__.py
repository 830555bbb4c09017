"""What generated code and the runtime agree on: hidden arguments and their records."""
