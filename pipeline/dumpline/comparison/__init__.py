"""Where two runs part: lining their operators up, and judging each pair of tensors."""
