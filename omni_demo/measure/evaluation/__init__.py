"""`omni-demo eval`: ask a folder of cases, keep the answers, and report on them."""
