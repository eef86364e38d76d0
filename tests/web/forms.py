"""Fills in and sends a page's forms as a browser with no script would."""

from html.parser import HTMLParser


class Form:
    def __init__(self, client, action):
        self.client, self.action, self.values, self.labels, self.buttons = client, action, {}, {}, []

    def send(self, typed=None, follow=True, **more):
        typed = (typed or {}) | more
        assert typed.keys() <= self.labels.keys(), f"the form has only {[*self.labels]}"
        return self.client.post(self.action, data=self.values | typed, follow_redirects=follow)


class _Reader(HTMLParser):
    def __init__(self, client):
        super().__init__()
        self.client, self.forms, self.form, self.within, self.name = client, [], None, None, None

    def handle_starttag(self, tag, attributes):
        given, form = dict(attributes), self.form
        if tag == "form" and given.get("method") == "post":
            self.form = Form(self.client, given["action"])
            self.forms.append(self.form)
        elif form and tag in ("input", "textarea", "select"):
            self.name, self.within = given["name"], tag
            form.labels[self.name] = given.get("type", tag)
            if given.get("type") == "hidden" and self.name in form.values:
                form.values[self.name] = [form.values[self.name], given["value"]]
            elif tag != "select" and (given.get("type") != "checkbox" or "checked" in given):
                form.values[self.name] = given.get("value", "on" if "checked" in given else "")
        elif form and tag == "option" and self.within == "select":
            if "selected" in given or self.name not in form.values:
                form.values[self.name] = given["value"]
        elif tag == "button":
            self.within = tag

    def handle_data(self, text):
        if self.form and self.within == "textarea":
            self.form.values[self.name] = text.removeprefix("\n")
        elif self.form and self.within == "button":
            self.form.buttons.append(text)

    def handle_endtag(self, tag):
        self.form = None if tag == "form" else self.form
        self.within = None if tag == self.within else self.within


def form_of(client, page, button):
    """The form with that button, on the page at that address or in that response."""
    reader = _Reader(client)
    reader.feed((client.get(page) if isinstance(page, str) else page).text)
    found = [form for form in reader.forms if button in form.buttons]
    assert found, f"the page has only {[form.buttons for form in reader.forms]}"
    return found[0]
