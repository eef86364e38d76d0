"""The link to the dashboard in the admin's index."""

from django.contrib import admin
from django.http import HttpRequest
from django.urls import NoReverseMatch, URLPattern, path, reverse
from django.views.generic import RedirectView

from tocsin.django.models import Dashboard
from tocsin.django.views import role_of


@admin.register(Dashboard)
class DashboardAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(RedirectView.as_view(pattern_name="tocsin:dashboard"))
        return [path("", view, name="tocsin_dashboard_changelist")]

    def get_model_perms(self, request: HttpRequest) -> dict[str, bool]:
        try:
            reverse("tocsin:dashboard")
        except NoReverseMatch:  # the project does not serve it
            return {}
        return {"view": role_of(request) is not None}
