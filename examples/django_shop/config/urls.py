from django.contrib import admin
from django.urls import include, path
from shop import views

urlpatterns = [
    path("", views.order),
    path("admin/", admin.site.urls),
    path("tocsin/", include("tocsin.django.urls")),
]
