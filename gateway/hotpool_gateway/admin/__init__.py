"""The routes under `/admin/v1`. `app` lets only admins through to them."""
