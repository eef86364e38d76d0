"""For `path("tocsin/", include("tocsin.django.urls"))`."""

from django.urls import path

from tocsin.django.views import dashboard

app_name = "tocsin"
urlpatterns = [path("", dashboard, name="dashboard"), path("<path:inner>", dashboard, name="page")]
