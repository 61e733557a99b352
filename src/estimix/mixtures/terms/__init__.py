"""What a fit or a posterior reports of its smooth terms: values, tests, checks and plots."""
