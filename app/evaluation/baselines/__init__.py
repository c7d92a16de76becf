"""Three simple models, beside which every report on photos shows the trained one."""
