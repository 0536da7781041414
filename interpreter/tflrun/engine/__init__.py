"""From the IR to results: check and prepare the operators, plan them, and run the plan."""
