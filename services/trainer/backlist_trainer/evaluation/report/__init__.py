"""The HTML report: what each step of the dial gains and costs."""
